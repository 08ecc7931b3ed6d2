"""`apply`: making the gateway match a folder."""
