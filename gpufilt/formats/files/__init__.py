"""Files on disk, whatever they hold: names, checked reading, and atomic writing."""
