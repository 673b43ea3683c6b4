"""Tables: reading them, making a request of each row, and writing the answers back. Plain files in, plain files out."""
