"""Each operator's shape inference and its lowering to loop nests."""
