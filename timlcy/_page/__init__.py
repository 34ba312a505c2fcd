"""`timlcy serve`: one web page on which to watch a camera, collect examples and teach the board."""
