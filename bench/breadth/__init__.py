"""The breadth benchmark. Workers import its programs alone, so they import nothing through `bench`."""
