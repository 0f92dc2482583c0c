package privatepg

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
)

// Replica starts a hot standby that streams from s, with the same settings and
// password. The caller must Close it.
func (s *Server) Replica(ctx context.Context) (*Server, error) {
	// A folder on the PATH may have links to the server and not to its tools.
	server, err := filepath.EvalSymlinks(filepath.Join(s.bin, "postgres"))
	if err != nil {
		return nil, err
	}
	f, err := newFolder()
	if err != nil {
		return nil, err
	}
	replica := &Server{folder: f, bin: filepath.Dir(server), settings: s.settings, password: s.password}
	if err = replica.copyFrom(ctx, s); err == nil {
		err = replica.launchOnFreePort(ctx, randomPort)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a replica of the private PostgreSQL: %w", err), f.remove())
	}
	return replica, nil
}

func (s *Server) copyFrom(ctx context.Context, primary *Server) error {
	if err := s.folder.handOver(); err != nil {
		return err
	}
	return s.runTool(ctx, "pg_basebackup", "--dbname", primary.URL("postgres"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
}
