"""Models the code that a vendor's compiler would generate for a kernel."""
