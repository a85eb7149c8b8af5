package script

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"encoding/pem"
	"io"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/test/expect"
)

const awkward = "it's \"$(touch ran)\" `touch ran` $HOME \\ ~ ‘’ %s * # x\n  # y\nEOF\n}\n- a: {b}\r\n'"

// typical has a CA of the given size in DER: about 780 bytes with RSA-2048, and 1260 with AKS's RSA-4096.
// Random bytes compress worse than a certificate does.
func typical(caSize int) Settings {
	ca := make([]byte, caSize)
	rand.Read(ca)
	return Settings{
		Site: "factory", SiteRanges: []netip.Prefix{netip.MustParsePrefix("10.20.0.0/16")},
		APIServer:      state.APIServer{URL: "https://production-dns-4f9a2c1e.hcp.westeurope.example:443"},
		CA:             string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca})),
		ServiceAddress: netip.MustParseAddrPort("10.0.0.1:443"), ServiceRanges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/16")},
		ClusterDNS: []netip.Addr{netip.MustParseAddr("10.0.0.10")}, ClusterDomain: "cluster.local",
		Token: "abcdef.0123456789abcdef", KubeletVersion: "v1.34.3",
		Labels: map[string]string{"kubernetes.azure.com/managed": "false", "nodeGroup": "gpu", "bootstrap.mooring.dev/joined": "true"},
	}
}

func withAwkwardText() Settings {
	s := typical(780)
	s.TokenCommand, s.TokenFile, s.ProviderID, s.Mirror, s.NodeInterface = awkward, awkward, awkward, awkward, awkward
	s.ImageArchives = []string{awkward, "~/x"}
	return s
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil || runtime.GOOS != "linux" {
		expect.Skip(t, "this test needs Linux and "+program+": run `make packages`")
	}
}

// forms returns the script as it is printed, and as it comes out of the user data.
func forms(t *testing.T, s Settings) map[string]string {
	t.Helper()
	shell, err := s.Shell()
	expect.Must(t, err)
	userData, err := s.CloudInit()
	expect.Must(t, err)
	var config struct {
		Files []struct{ Content string } `json:"write_files"`
	}
	expect.Must(t, yaml.Unmarshal([]byte(userData), &config))
	zip, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(config.Files[0].Content)))
	expect.Must(t, err)
	unpacked, err := io.ReadAll(zip)
	expect.Must(t, err)
	return map[string]string{"script": shell, "cloud-init": string(unpacked)}
}

func TestPassesShellcheck(t *testing.T) {
	need(t, "shellcheck")
	for name, args := range map[string][]string{
		"script": {"-"},
		// It has lost the directives that were comments, and the parts that use some of its variables.
		"cloud-init": {"--severity=warning", "--exclude=SC2034", "-"},
	} {
		settings := withAwkwardText()
		if name == "cloud-init" {
			settings = typical(1260)
		}
		cmd := exec.Command("shellcheck", args...)
		cmd.Stdin = strings.NewReader(forms(t, settings)[name])
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", name, err, output)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	need(t, "bash")
	for name, script := range forms(t, withAwkwardText()) {
		// All of the script is read, and then it prints its settings instead of starting.
		definitions, _, found := strings.Cut(script, `{ main "$@"`)
		if !found {
			t.Fatalf("%s does not end by calling main", name)
		}
		cmd := exec.Command("bash", "-s")
		cmd.Dir = t.TempDir()
		cmd.Stdin = strings.NewReader(definitions +
			`printf '%s\0' "$KUBELET_CONFIG" "$TOKEN_COMMAND" "$TOKEN_FILE" "$MIRROR" "$NODE_INTERFACE" "${IMAGE_ARCHIVES[0]}"`)
		output, err := cmd.Output()
		expect.Must(t, err)
		values := strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00")
		var kubelet struct{ ProviderID string }
		expect.Must(t, yaml.Unmarshal([]byte(values[0]+"cgroupDriver: systemd\n"), &kubelet))
		for i, got := range append(values[1:], kubelet.ProviderID) {
			if got != awkward {
				t.Errorf("%s: value %d became %q", name, i, got)
			}
		}
		if _, err := os.Stat(filepath.Join(cmd.Dir, "ran")); err == nil {
			t.Errorf("%s ran the user's text", name)
		}
	}
}

func TestUserDataFitsAWS(t *testing.T) {
	for caSize, keepsRemedies := range map[int]bool{780: true, 1260: false} {
		userData, err := typical(caSize).CloudInit()
		expect.Must(t, err)
		t.Logf("CA of %d bytes: %d bytes", caSize, len(userData))
		if len(userData) > UserDataLimit {
			t.Errorf("with a CA of %d bytes the user data is %d bytes", caSize, len(userData))
		}
		const manual = "https://github.com/mooring-dev/mooring/blob/main/docs/bootstrap.md#preflight"
		if !strings.Contains(forms(t, typical(caSize))["cloud-init"], manual) {
			t.Errorf("with a CA of %d bytes the link to the remedies is gone", caSize)
		}
		if keepsRemedies && !strings.Contains(forms(t, typical(caSize))["cloud-init"], "swapoff -a") {
			t.Errorf("with a CA of %d bytes the remedies are gone", caSize)
		}
	}
}

func TestUserDataPassesCloudInitsSchema(t *testing.T) {
	need(t, "cloud-init")
	userData, err := withAwkwardText().CloudInit()
	expect.Must(t, err)
	for text, valid := range map[string]bool{userData: true, strings.Replace(userData, "gz+b64", "zip", 1): false} {
		file := filepath.Join(t.TempDir(), "user-data")
		expect.Must(t, os.WriteFile(file, []byte(text), 0o600))
		output, err := exec.Command("cloud-init", "schema", "--config-file", file).CombinedOutput()
		if (err == nil) != valid || !valid && !bytes.Contains(output, []byte("encoding")) {
			t.Errorf("want valid=%t, got %v: %.300s", valid, err, output)
		}
	}
}

func TestParseChecksums(t *testing.T) {
	sum, path := strings.Repeat("ab", 32), ForArch(runcPath, "arm64")
	for _, text := range []string{
		sum + "  " + path,
		"\ufeff# sums\r\n\r\n" + strings.ToUpper(sum) + ` *.\` + strings.ReplaceAll(path, "/", `\`) + "\r\n",
		sum + "  ./other/a file\n" + sum + "\t./" + path + " \n",
	} {
		if got, err := ParseChecksums(text, "v1.34.3"); err != nil || !maps.Equal(got, map[string]string{path: sum}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{"\nabc  " + path: "line 2", sum + "  runc.arm64": "mirror's root"} {
		if _, err := ParseChecksums(text, "v1.34.3"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseChecksums(f *testing.F) {
	f.Add(strings.Repeat("A", 64) + " *./" + ForArch(runcPath, "arm64") + "\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		sums, _ := ParseChecksums(text, "v1.34.3")
		for path, sum := range sums {
			if len(sum) != 64 || strings.Trim(sum, "0123456789abcdef") != "" || !strings.Contains(strings.ReplaceAll(text, `\`, "/"), path) {
				t.Errorf("%q has the checksum %q", path, sum)
			}
		}
	})
}
