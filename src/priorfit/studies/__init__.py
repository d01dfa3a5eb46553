"""What the prior did: answers that come as a table and as a picture, and the report of them."""
