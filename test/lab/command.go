package lab

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// output returns what cmd prints. Its error keeps the command line and both streams.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func run(cmd *exec.Cmd) error {
	_, err := output(cmd)
	return err
}

// feed runs cmd with a script on its standard input.
func feed(cmd *exec.Cmd, script string) error {
	cmd.Stdin = strings.NewReader(script)
	return run(cmd)
}

// Kubectl runs kubectl as the administrator, and returns its standard output.
func (s *APIServer) Kubectl(ctx context.Context, args ...string) (string, error) {
	return output(exec.CommandContext(ctx, s.Program("kubectl"),
		append([]string{"--kubeconfig=" + s.Kubeconfig, "--cache-dir=" + s.path("kubectl-cache")}, args...)...))
}
