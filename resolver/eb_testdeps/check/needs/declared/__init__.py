"""The requirements that a project declares. There is one file for each kind of file that can hold them."""
