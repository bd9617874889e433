"""What a folder says of itself to other people and programs: its dataset card and its recipe."""
