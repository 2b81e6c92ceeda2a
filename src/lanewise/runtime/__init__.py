"""Device-independent launch logic: arguments, geometry, allocations and tiering."""
