"""What stands between the public readers and the C++ ones."""
