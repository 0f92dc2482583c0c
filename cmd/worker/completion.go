package main

import (
	"fmt"
	"os"
	"strings"
)

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// In each script the shell asks the binary itself, through COMP_LINE.
var completionScripts = map[string]string{
	"bash": "complete -o default -C %s worker\n",
	"zsh":  "autoload -U +X bashcompinit && bashcompinit\ncomplete -o default -C %s worker\n",
	"fish": "function __worker_complete\n    COMP_LINE=(commandline -cp) %s\nend\ncomplete -c worker -a '(__worker_complete)'\n",
}

func (c *completionCommand) Run() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	if self = quote(self); c.Shell != "fish" {
		self = quote(self) // -C takes a command line
	}
	_, err = fmt.Printf(completionScripts[c.Shell], self)
	return err
}
