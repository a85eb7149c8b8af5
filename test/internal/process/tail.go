package process

import (
	"fmt"
	"os"
	"strings"
)

const (
	tailLines = 20
	tailWidth = 300
)

// Tail returns the end of a log file, under its path as a heading.
func Tail(path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		return Section(path, err.Error())
	}
	return Section(path, string(content))
}

// Section returns the end of a text under a heading, or nothing for no text.
func Section(heading, text string) string {
	if text == "" {
		return ""
	}
	lines := strings.Split(strings.TrimSpace(text), "\n")
	var out strings.Builder
	fmt.Fprintf(&out, "--- %s\n", heading)
	for _, line := range lines[max(0, len(lines)-tailLines):] {
		fmt.Fprintf(&out, "%.*s\n", tailWidth, line)
	}
	return out.String()
}
