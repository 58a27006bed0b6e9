package config

// ParseSize reads a size for a command's own flag, as the server's settings are read.
func ParseSize(s string) (int64, error) { return parseSize(s) }

// ParseNumber is ParseSize for a whole number.
func ParseNumber(s string) (int64, error) { return parseNumber(s) }
