"""Small programs that run at the start of every host. They import only the standard library."""
