package process

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
)

// Output returns what cmd prints. Its error keeps the command line and both streams.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Run is [Output] for a command whose output matters only when it fails.
func Run(cmd *exec.Cmd) error {
	_, err := Output(cmd)
	return err
}

// Feed runs cmd with a script on its standard input.
func Feed(cmd *exec.Cmd, script string) error {
	cmd.Stdin = strings.NewReader(script)
	return Run(cmd)
}
