"""What a region computes from its rows. Every release of a round is the answer to a query."""
