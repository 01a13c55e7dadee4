"""The cause in a log that EasyBuild wrote without our easyblocks."""
