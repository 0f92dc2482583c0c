package api

// MailConfig is what the mail routes work with.
type MailConfig struct{}

func (s *server) mailRoutes() {}
