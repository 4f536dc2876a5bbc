"""The state of forge_server.py, and its GitHub and GitLab APIs."""
