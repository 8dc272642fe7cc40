"""Topic names, message formats, bulk reading and writing."""
