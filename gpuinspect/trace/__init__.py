"""The tables of a trace, and the `.gputrace` file that holds them."""
