"""From a page's HTML to its text."""
