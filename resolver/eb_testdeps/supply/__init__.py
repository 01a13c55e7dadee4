"""What is there: the loaded modules, or the easyconfigs that promise them."""
