// Package examples embeds what `worker dev` runs, so that it works outside a checkout.
package examples

import "embed"

// Files holds the folders pages and commands.
//
//go:embed pages commands
var Files embed.FS
