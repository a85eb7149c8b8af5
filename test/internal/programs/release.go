package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// LastRelease is the commit from which upgrades are tested.
const LastRelease = "97b4d82519b6578294b1938ed719feae00a6f017"

// Release is Mooring as it was at an earlier commit.
type Release struct {
	// Version is what its programs report, and the tag of its image.
	Version string
	// Image is the path of its image archive.
	Image string
	// Manifest is the path of its install.yaml, which names the image by the tag "dev".
	Manifest string
	// Plugin is the path of its kubectl-mooring.
	Plugin string
}

// BuildRelease builds a commit of the checkout's history, given by its full hash, unless the cache already has it.
func (s Set) BuildRelease(ctx context.Context, commit string) (Release, error) {
	const image, manifest, plugin = "image.tar", "install.yaml", "kubectl-mooring"
	version, dest := fmt.Sprintf("v0.0.0-g%.7s", commit), filepath.Join(s.cache, "release-"+commit)
	release := Release{Version: version, Image: filepath.Join(dest, image), Manifest: filepath.Join(dest, manifest), Plugin: filepath.Join(dest, plugin)}
	if _, err := os.Stat(release.Plugin); err == nil {
		return release, nil
	}
	if err := run(ctx, "git", "-C", s.Checkout, "cat-file", "-e", commit); err != nil {
		return Release{}, fmt.Errorf("the checkout's history lacks commit %.7s: in a shallow clone, run `git fetch --unshallow`: %w", commit, err)
	}
	err := publish(dest, func(dir string) error {
		// The Makefile builds with -trimpath, so a copy in another folder still uses Go's build cache.
		const script = `mkdir -p "$2"; git -C "$0" archive "$1" | tar -x -C "$2"`
		source := filepath.Join(dir, "source")
		if err := run(ctx, "bash", "-eo", "pipefail", "-c", script, s.Checkout, commit, source); err != nil {
			return err
		}
		if err := run(ctx, "make", "-C", source, "image", "VERSION="+version, "IMAGE_ARCHIVE="+filepath.Join(dir, image), "MOORING_CACHE="+s.cache); err != nil {
			return err
		}
		if err := run(ctx, "go", "build", "-C", source, "-o", filepath.Join(dir, plugin), "./cmd/"+plugin); err != nil {
			return err
		}
		return errors.Join(os.Rename(filepath.Join(source, "manifests", manifest), filepath.Join(dir, manifest)), os.RemoveAll(source))
	})
	if err != nil {
		return Release{}, fmt.Errorf("build commit %.7s: %w", commit, err)
	}
	return release, nil
}
