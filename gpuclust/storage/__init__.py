"""Object stores and web servers: reading ahead, retrying, and writing."""
