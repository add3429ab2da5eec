"""What the panes show, computed from a recording off the GUI thread. No Qt."""
