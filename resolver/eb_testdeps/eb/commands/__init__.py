"""What the commands need of EasyBuild."""
