"""The program that runs on a host. It imports only itself and the standard library."""
