"""Reading easyconfigs, the robot path, and the modules that a site has installed."""
