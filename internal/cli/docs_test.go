package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/mooring-dev/mooring/api"
)

func TestTheManualNamesEveryCommandAndFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, cmd := range rootCommand(&session{}).Commands() {
		if !strings.Contains(string(manual), "`"+cmd.Name()) {
			t.Errorf("the manual lacks the command %s", cmd.Name())
		}
		if cmd.Name() == "bootstrap" { // it has a page of its own
			continue
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			asBootstrap := cmd.Name() == "join" && bootstrapCommand(&session{}).Flag(flag.Name) != nil
			if !asBootstrap && !strings.Contains(string(manual), "--"+flag.Name) {
				t.Errorf("the manual lacks %s --%s", cmd.Name(), flag.Name)
			}
		})
	}
}

func TestEveryAnchorLeadsToItsHeading(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	declared := regexp.MustCompile(` (Cause|Reason) += "(\w+)"`).FindAllStringSubmatch(read("api/causes.go")+read("api/reasons.go"), -1)
	if len(declared) == 0 {
		t.Fatal("found no cause or reason")
	}
	for _, constant := range declared {
		a := causeAdvice(api.Cause(constant[2]))
		if constant[1] == "Reason" {
			a = reasonAdvice(api.Reason(constant[2]))
		}
		path, isURL := strings.CutPrefix(a.Docs, "https://github.com/mooring-dev/mooring/blob/main/")
		if page, anchor, found := strings.Cut(path, "#"); !isURL || !found || !strings.Contains(strings.ToLower(read(page)), "# "+anchor+"\n") {
			t.Errorf("%s leads to %q, where there is no such heading", constant[2], a.Docs)
		}
	}
}
