"""The compiler driver: program modules, pass pipelines and listings. No device state."""
