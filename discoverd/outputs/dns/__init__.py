"""An authoritative DNS server for the zone `discoverd.`. It never recurses or forwards."""
