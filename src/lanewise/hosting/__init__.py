"""Infrastructure for host APIs: native stub, handles, command graph and child launcher."""
