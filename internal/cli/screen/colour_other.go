//go:build !windows

package screen

import (
	"os"

	"golang.org/x/term"
)

func supportsColour(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
