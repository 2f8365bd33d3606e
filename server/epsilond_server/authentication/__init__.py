"""Who is calling: certificates, tokens, and the files that hold them."""
