"""The main window: its menus, tabs, docks and status bar."""
