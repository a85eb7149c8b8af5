package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

// asProgram makes this test binary stand in for the program.
const asProgram = "LAB_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// TestShell runs the whole demo, which fails by itself if a step does, and then uses the shell.
func TestShell(t *testing.T) {
	if testing.Short() {
		expect.Skip(t, "-short leaves out the tests that need the lab")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "shell")
	cmd.Env = append(os.Environ(), asProgram+"=1")
	cmd.Stdin = strings.NewReader("kubectl get site aws -o name\non gpu-1 cat /sys/class/dmi/id/product_name /proc/1/comm </dev/null\n")
	output, err := cmd.CombinedOutput()
	if reason, found := strings.CutPrefix(string(output), "error: "); found && strings.Contains(reason, expect.ErrUnavailable.Error()) {
		expect.Skip(t, strings.TrimSpace(reason))
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	_, session, _ := strings.Cut(string(output), "The cluster is yours")
	for _, want := range []string{"site.mooring.dev/aws\n", "g5.xlarge\nsystemd\n"} {
		if !strings.Contains(session, want) {
			t.Errorf("the shell did not print %q:\n%s", want, output)
		}
	}
}
