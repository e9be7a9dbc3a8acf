"""Which run trains next, which stops, and which takes its epochs from another."""
