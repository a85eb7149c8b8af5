package launcher

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/test/expect"
)

const (
	awkward = "it's \"$(touch ran)\" `touch ran` $HOME \\ ~ ‘’ %s * # x\n#amd64 y\nEOF\n}\n- a: {b}\r\n'"
	token   = "abcdef.0123456789abcdef"
)

// programs stand in for mooring-node. Each prints its architecture, arguments, environment and settings, and exits with 7.
// The padding makes them longer than a line of the script.
func programs() Programs {
	all := Programs{}
	for _, arch := range join.Arches {
		var packed bytes.Buffer
		zip, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
		fmt.Fprintf(zip, "#!/bin/sh\necho %s \"$@\" $(env); cat; exit 7\n%s", arch, strings.Repeat("#", 3*payloadLine))
		zip.Close()
		all[arch] = packed.Bytes()
	}
	return all
}

func awkwardSettings() join.Settings {
	return join.Settings{Token: join.Token{Value: token, Command: awkward}, Flags: join.Flags{ProviderID: awkward, ImageArchives: []string{awkward, "~/x"}}}
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil || runtime.GOOS != "linux" {
		expect.Skip(t, "this test needs Linux and "+program+": run `make packages`")
	}
}

func scriptIn(t *testing.T, userData string) string {
	t.Helper()
	var config struct {
		Files []struct{ Content string } `json:"write_files"`
	}
	expect.Must(t, yaml.Unmarshal([]byte(userData), &config))
	zip, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(config.Files[0].Content)))
	expect.Must(t, err)
	unpacked, err := io.ReadAll(zip)
	expect.Must(t, err)
	return string(unpacked)
}

// run runs a command line in a folder that holds the script as join.sh, and returns its output and exit code.
func run(t *testing.T, script, command string) (string, int) {
	t.Helper()
	dir, scratch := t.TempDir(), t.TempDir()
	expect.Must(t, os.WriteFile(filepath.Join(dir, "join.sh"), []byte(script), 0o600))
	cmd := exec.Command("bash", "-c", command)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + scratch, "settings=exported"}
	output, _ := cmd.CombinedOutput()
	if left, _ := filepath.Glob(scratch + "/*"); len(left) > 0 {
		t.Errorf("%s left %v", command, left)
	}
	if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
		t.Errorf("%s ran the user's text", command)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func expectLaunch(t *testing.T, script, command string, settings join.Settings) {
	t.Helper()
	output, code := run(t, script, command)
	invocation, document, _ := strings.Cut(output, "\n")
	if code != 7 || !strings.HasPrefix(invocation, runtime.GOARCH+" --settings-from-stdin") || !strings.Contains(invocation, " reset ") ||
		strings.Contains(invocation, token) || document != string(settings.Encode()) {
		t.Errorf("%s exited with %d:\n%s", command, code, output)
	}
}

func TestScriptRunsHoweverItIsFed(t *testing.T) {
	need(t, "bash")
	settings := awkwardSettings()
	script := Script(settings, programs())
	for _, command := range []string{
		"cat join.sh | bash -s reset", "bash -s reset <join.sh", "bash join.sh reset", "bash -a join.sh reset", "bash <(cat join.sh) reset",
	} {
		expectLaunch(t, script, command, settings)
	}
}

func TestDamagedScriptRunsNothingAndFails(t *testing.T) {
	need(t, "bash")
	all := programs()
	script := Script(awkwardSettings(), Programs{runtime.GOARCH: all[runtime.GOARCH]})
	damaged := []string{Failure, script[:len(script)-100] + "AAAA" + script[len(script)-96:], Script(awkwardSettings(), Programs{"mips": nil})}
	for end := len(prologue); end < len(script)-10; end += 397 {
		damaged = append(damaged, script[:end])
	}
	for _, text := range damaged {
		if output, code := run(t, text, "cat join.sh | bash -s"); code != 1 || output == "" || strings.Contains(output, "--settings-from-stdin") {
			t.Errorf("a script of %d bytes exited with %d:\n%s", len(text), code, output)
		}
	}
}

func TestUserDataDownloadsTheProgram(t *testing.T) {
	need(t, "curl")
	all := programs()
	var requests atomic.Int32
	var altered atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case requests.Add(1) == 1:
			http.Error(w, "still booting", http.StatusServiceUnavailable)
		case password != "hunter2" || r.URL.Path != "/"+all.Path(runtime.GOARCH):
			http.NotFound(w, r)
		case altered.Load():
			_, _ = w.Write(append(bytes.Clone(all[runtime.GOARCH]), 0))
		default:
			_, _ = w.Write(all[runtime.GOARCH])
		}
	}))
	defer server.Close()
	settings := awkwardSettings()
	settings.Flags.Mirror = strings.Replace(server.URL, "//", "//user:hunter2@", 1)
	script := scriptIn(t, UserData(settings, all))
	// A function stands in front of curl, and fails if the password is among its arguments.
	const watched = `curl() { [[ $* != *hunter2* ]] || exit 99; command curl "$@" 2>/dev/null; }; export -f curl; `
	expectLaunch(t, script, watched+"bash join.sh reset", settings)

	altered.Store(true)
	if output, code := run(t, script, "bash join.sh"); code != 1 || !strings.Contains(output, "wrong checksum") {
		t.Errorf("an altered program gave %d: %s", code, output)
	}
}

func TestPassesShellcheck(t *testing.T) {
	need(t, "shellcheck")
	settings := awkwardSettings()
	settings.Flags.Mirror = "/" + awkward
	for _, script := range []string{Script(settings, programs()), scriptIn(t, UserData(settings, programs()))} {
		cmd := exec.Command("shellcheck", "-")
		cmd.Stdin = strings.NewReader(script)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	}
}

// AKS's CA is RSA-4096, 1,260 bytes in DER, and there are two while it is rotated. Random bytes compress worse.
func TestUserDataFitsAWSWithTwoOfAKSsCAs(t *testing.T) {
	settings := awkwardSettings()
	for range 2 {
		der := make([]byte, 1260)
		rand.Read(der)
		settings.Cluster.CA += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	if size := len(UserData(settings, programs())); size > UserDataLimit/2 {
		t.Errorf("it takes %d bytes, and should leave half of %d to the user's own", size, UserDataLimit)
	}
}

func TestUserDataPassesCloudInitsSchema(t *testing.T) {
	need(t, "cloud-init")
	userData := UserData(awkwardSettings(), programs())
	for text, valid := range map[string]bool{userData: true, strings.Replace(userData, "gz+b64", "zip", 1): false} {
		file := filepath.Join(t.TempDir(), "user-data")
		expect.Must(t, os.WriteFile(file, []byte(text), 0o600))
		output, err := exec.Command("cloud-init", "schema", "--config-file", file).CombinedOutput()
		if (err == nil) != valid || !valid && !bytes.Contains(output, []byte("encoding")) {
			t.Errorf("want valid=%t, got %v: %.300s", valid, err, output)
		}
	}
}
