//go:build !linux

package postgres

import "syscall"

// boundSilence has no TCP_USER_TIMEOUT to set here; the timeout of each call holds.
func boundSilence(_, _ string, _ syscall.RawConn) error { return nil }
