package main

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"sigs.k8s.io/yaml"
)

const testVersion = "v1.2.3-rc.4"

// TestRelease releases for this machine's platform alone, from a copy of the sources, as a fork would.
func TestRelease(t *testing.T) {
	cache := cacheDir(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/team/mooring"
	release := func(root, command string) (dir, stdout string) {
		dir = t.TempDir()
		var printed strings.Builder
		check(t, run([]string{
			"-root", root, "-cache", cache, "-out", dir, "-version", testVersion,
			"-image", repository, "-source", "a.fork/mooring", "-platforms", "linux/" + runtime.GOARCH, command,
		}, &printed))
		return dir, strings.TrimSpace(printed.String())
	}
	root := copySources(t)
	dist, _ := release(root, "dist")
	files, err := readTree(dist)
	check(t, err)
	unpack := func(t *testing.T, archive string) string {
		dir := t.TempDir()
		shell(t, dir, "tar", "-xf", filepath.Join(dist, archive))
		return dir
	}
	archive := func(stem string) string { return stem + "_" + testVersion + "_linux_" + runtime.GOARCH + ".tar.gz" }

	t.Run("checksums cover every file", func(t *testing.T) {
		if got := strings.Count(shell(t, dist, "sha256sum", "--check", "checksums.txt"), ": OK\n"); got != len(files)-1 {
			t.Errorf("%d of %v are covered", got, files.paths())
		}
	})

	t.Run("the archives work outside the checkout", func(t *testing.T) {
		programs, cli := unpack(t, archive("mooring")), unpack(t, archive(plugin))
		for _, program := range []string{programs + "/agent", programs + "/coordinator", cli + "/" + plugin} {
			contains(t, shell(t, cli, program, "--version"), testVersion)
		}
		contains(t, shell(t, cli, "cat", "THIRD_PARTY_LICENSES"), "==== github.com/spf13/cobra: LICENSE.txt")
	})

	t.Run("the plugin carries mooring-node, and the release has it where user data looks", func(t *testing.T) {
		cli := unpack(t, archive(plugin))
		carried := strings.TrimSpace(shell(t, cli, "sh", "-c", "./"+plugin+" bootstrap --format programs | tar -xv"))
		name, found := strings.CutPrefix(carried, "github.com/a.fork/mooring/releases/download/"+testVersion+"/")
		if !found || string(files[name].data) != shell(t, cli, "cat", carried) {
			t.Fatalf("the plugin carries %q, which is not among %v", carried, files.paths())
		}
		contains(t, shell(t, cli, "sh", "-c", `gzip -dc "$0" >node && chmod +x node && ./node version`, carried), testVersion)
		contains(t, shell(t, cli, "cat", "THIRD_PARTY_LICENSES"), "==== github.com/coreos/go-systemd/v22: LICENSE")
	})

	t.Run("krew finds the plugin", func(t *testing.T) {
		var manifest struct {
			Spec struct {
				Version   string
				Platforms []struct{ URI, SHA256, Bin string }
			}
		}
		check(t, yaml.Unmarshal(files["mooring.yaml"].data, &manifest))
		want := struct{ URI, SHA256, Bin string }{
			"https://github.com/a.fork/mooring/releases/download/" + testVersion + "/" + archive(plugin),
			fmt.Sprintf("%x", sha256.Sum256(files[archive(plugin)].data)), plugin,
		}
		if got := manifest.Spec; got.Version != testVersion || len(got.Platforms) != 1 || got.Platforms[0] != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})

	t.Run("the chart and install.yaml name the image", func(t *testing.T) {
		want := fmt.Sprintf("image: %q", repository+":"+testVersion)
		for _, manifest := range []string{shell(t, dist, "helm", "template", "mooring-1.2.3-rc.4.tgz"), string(files["install.yaml"].data)} {
			if got := regexp.MustCompile(`(?m)image: \S+$`).FindAllString(manifest, -1); !slices.Equal(got, slices.Repeat([]string{want}, 10)) {
				t.Errorf("got %q, want %s for both agents and their init containers, the coordinator, both probes, the daemon, and the hub and its init container", got, want)
			}
		}
	})

	t.Run("the policy trusts only the fork's release workflow", func(t *testing.T) {
		policy := string(files["image-policy.yaml"].data)
		contains(t, policy, `glob: "`+repository+`@*"`)
		subject := regexp.MustCompile(regexp.MustCompile(`subjectRegExp: '(.*)'`).FindStringSubmatch(policy)[1])
		for identity, want := range map[string]bool{
			"a.fork/mooring/.github/workflows/release.yaml@refs/tags/v1.2.3":      true,
			"a-fork/mooring/.github/workflows/release.yaml@refs/tags/v1.2.3":      false,
			"mooring-dev/mooring/.github/workflows/release.yaml@refs/tags/v1.2.3": false,
			"a.fork/mooring/.github/workflows/test.yaml@refs/tags/v1.2.3":         false,
			"a.fork/mooring/.github/workflows/release.yaml@refs/heads/main":       false,
		} {
			if subject.MatchString("https://github.com/"+identity) != want {
				t.Errorf("%s: want %t", identity, want)
			}
		}
		_, err := os.Stat(filepath.Join(root, ".github/workflows/release.yaml"))
		check(t, err)
	})

	t.Run("the SBOM lists modules and packages", func(t *testing.T) {
		var bom cdx.BOM
		check(t, cdx.NewBOMDecoder(bytes.NewReader(files["mooring_"+testVersion+".cdx.json"].data), cdx.BOMFileFormatJSON).Decode(&bom))
		for _, want := range []string{"pkg:golang/k8s.io/client-go@v0.", "pkg:golang/stdlib@1.", "pkg:deb/debian/iptables@1."} {
			if !slices.ContainsFunc(*bom.Components, func(c cdx.Component) bool { return strings.HasPrefix(c.PackageURL, want) }) {
				t.Errorf("no %s…", want)
			}
		}
	})

	t.Run("push sends the released image", func(t *testing.T) {
		index, err := layout.ImageIndexFromPath(unpack(t, "mooring-image_"+testVersion+".tar"))
		check(t, err)
		released, err := index.IndexManifest()
		check(t, err)
		digest := released.Manifests[0].Digest.String()

		out, reference := release(root, "push")
		if want := repository + ":" + testVersion + "@" + digest; reference != want {
			t.Fatalf("pushed %s, want %s", reference, want)
		}
		contains(t, shell(t, out, "cat", "install.yaml"), reference)
		contains(t, shell(t, root, "helm", "template", "manifests/chart", "--values", filepath.Join(out, "values.yaml")), reference)

		pinned, err := name.ParseReference(reference)
		check(t, err)
		image, err := remote.Image(pinned, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
		check(t, err)
		check(t, validate.Image(image))
		flattened, err := io.ReadAll(mutate.Extract(image))
		check(t, err)
		contents, err := untar(flattened)
		check(t, err)
		for _, want := range []string{
			"usr/local/bin/agent", "usr/local/bin/coordinator", "usr/local/bin/probe", "usr/sbin/iptables-legacy", "usr/sbin/ip6tables-nft-save",
			"usr/share/doc/iptables/copyright", "usr/share/common-licenses/GPL-2", "usr/share/doc/mooring/THIRD_PARTY_LICENSES",
		} {
			if _, ok := contents[want]; !ok {
				t.Errorf("the image has no %s", want)
			}
		}
		if i := slices.IndexFunc(contents.paths(), func(name string) bool { return path.Base(name) == "sh" }); i >= 0 {
			t.Errorf("the image has a shell, %s", contents.paths()[i])
		}
	})

	t.Run("another checkout gives the same bytes", func(t *testing.T) {
		t.Setenv("GOFLAGS", "-tags=of_the_caller")
		t.Setenv("TZ", "Asia/Tokyo")
		again, _ := release(copySources(t), "dist")
		shell(t, again, "diff", "checksums.txt", filepath.Join(dist, "checksums.txt"))
	})
}

func TestSettings(t *testing.T) {
	for _, c := range []struct{ version, image, platforms, want string }{
		{"v1.0.0", "registry.example:5000/a/mooring", "linux/arm64", "registry.example:5000/a/mooring:v1.0.0"},
		{"v1.0.0", "localhost:5000/mooring:mine", "linux/arm64,windows/amd64", "localhost:5000/mooring:mine"},
		{"1.0.0", defaultImage, allPlatforms, `VERSION="1.0.0" must look like v1.2.3`},
		{"v1.0", defaultImage, allPlatforms, "VERSION="},
		{"v1.0.0+build", defaultImage, allPlatforms, "VERSION="},
		{"", defaultImage, allPlatforms, "VERSION="},
		{"v1.0.0", "mooring", allPlatforms, `IMAGE="mooring" must look like`},
		{"v1.0.0", "team/mooring", allPlatforms, "IMAGE="},
		{"v1.0.0", "ghcr.io/Team/mooring", allPlatforms, "IMAGE="},
		{"v1.0.0", "https://registry.example/mooring", allPlatforms, "IMAGE="},
		{"v1.0.0", defaultImage + "@sha256:" + strings.Repeat("0", 64), allPlatforms, "IMAGE="},
		{"v1.0.0", defaultImage, "linux/x86_64", `PLATFORMS names "linux/x86_64"`},
		{"v1.0.0", defaultImage, "darwin/arm64", "PLATFORMS leaves nothing"},
	} {
		b := builder{version: c.version, source: defaultSource}
		err := b.configure(c.image, c.platforms)
		got := b.reference()
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestMissingLibraryFailsTheBuild(t *testing.T) {
	debs, err := (&builder{cache: cacheDir(t)}).debs(runtime.GOARCH)
	check(t, err)
	_, err = baseTree(slices.DeleteFunc(debs, func(d deb) bool { return d.field("Package") == "libmnl0" }))
	contains(t, fmt.Sprint(err), "needs libmnl.so.0")
}

func TestOnlyNeededLibrariesAreKept(t *testing.T) {
	debs, err := (&builder{cache: cacheDir(t)}).debs(runtime.GOARCH)
	check(t, err)
	base, err := baseTree(debs)
	check(t, err)
	// Only an extension needs libm, and libmnl's file is behind a link.
	for library, want := range map[string]bool{"libc.so.6": true, "libm.so.6": true, "libmnl.so.0.": true, "libxt_conntrack.so": true, "libresolv.so": false} {
		if got := slices.ContainsFunc(base.paths(), func(name string) bool { return strings.HasPrefix(path.Base(name), library) }); got != want {
			t.Errorf("%s is in the image: %t, want %t", library, got, want)
		}
	}
}

func TestZip(t *testing.T) {
	data, err := tree{"a.exe": {data: []byte("program"), executable: true}}.zip()
	check(t, err)
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	entry, err := archive.Open("a.exe")
	check(t, err)
	got, err := io.ReadAll(entry)
	check(t, err)
	if f := archive.File[0]; string(got) != "program" || f.Mode() != 0o755 || !f.Modified.Equal(epoch) {
		t.Errorf("got %q, mode %v, from %v", got, f.Mode(), f.Modified)
	}
}

func cacheDir(t *testing.T) string {
	cache := os.Getenv("MOORING_CACHE")
	if testing.Short() || runtime.GOOS != "linux" || cache == "" {
		const missing = "needs Linux, and `make test` without -short"
		if os.Getenv("CI") == "true" {
			t.Fatal("CI=true allows no skips: " + missing)
		}
		t.Skip(missing)
	}
	return cache
}

// copySources copies what a commit of everything would hold.
func copySources(t *testing.T) string {
	dir := t.TempDir()
	for name := range strings.SplitSeq(shell(t, "../..", "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		if data, err := os.ReadFile(filepath.Join("../..", name)); err == nil { // else deleted since the last commit
			check(t, writeAtomic(filepath.Join(dir, name), data))
		}
	}
	return dir
}

func shell(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("no %q in:\n%.500s", want, text)
	}
}
