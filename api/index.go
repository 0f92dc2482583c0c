package api

// IndexConfig is what the index routes work with.
type IndexConfig struct{}

func (s *server) indexRoutes() {}
