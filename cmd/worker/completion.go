package main

import (
	"fmt"
	"os"
	"strings"
)

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// In each script the shell asks the binary itself, through COMP_LINE. After
// --flag= it answers with values alone, where zsh and fish want whole words.
var completionScripts = map[string]string{
	"bash": "complete -o default -C %s worker\n",
	"zsh": `__worker_complete() {
    local value
    for value in $(%s); do print -r -- "${(M)${COMP_LINE##* }#--*=}$value"; done
}
autoload -U +X bashcompinit && bashcompinit
complete -o default -C __worker_complete worker
`,
	"fish": `function __worker_complete
    set -l flag (string match -r -- '^--[^=]*=' (commandline -ct))
    string join \n -- "$flag"(COMP_LINE=(commandline -cp) %s)
end
complete -c worker -a '(__worker_complete)'
`,
}

func (c *completionCommand) Run() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	if self = quote(self); c.Shell == "bash" {
		self = quote(self) // -C takes a command line
	}
	_, err = fmt.Printf(completionScripts[c.Shell], self)
	return err
}
