package screen

import (
	"os"

	"golang.org/x/sys/windows"
)

// supportsColour switches on ANSI escape sequences, which a Windows console needs and an old one lacks.
func supportsColour(f *os.File) bool {
	var mode uint32
	console := windows.Handle(f.Fd())
	return windows.GetConsoleMode(console, &mode) == nil &&
		windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
