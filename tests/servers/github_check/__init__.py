"""The checks of github_check_server.py."""
