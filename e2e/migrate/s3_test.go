package migrate

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

// severalParts is the size of a file that is uploaded in two.
const severalParts = 33 << 20

// roundTrip stores a file of random bytes, and checks that it reads back the same.
func roundTrip(t *testing.T, to target.Target, name string, size int) {
	t.Helper()
	content := make([]byte, size)
	rand.Read(content)
	harness.Check(t, to.Put(t.Context(), name, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}))
	in, err := to.Open(t.Context(), name)
	harness.Check(t, err)
	defer in.Close()
	if got, err := io.ReadAll(in); err != nil || !bytes.Equal(got, content) {
		t.Errorf("%s: read %d of %d bytes, %v", name, len(got), size, err)
	}
}

func TestClientObjectStorage(t *testing.T) {
	t.Parallel()
	endpoint := startS3(t)
	admin, err := minio.NewCore(strings.TrimPrefix(endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(s3Key, s3Secret, ""), Region: "us-east-1", Transport: &http.Transport{},
	})
	harness.Check(t, err)
	open := func(t *testing.T, secret, place, settings string) target.Target {
		to, err := target.Open(fmt.Sprintf("s3://%s:%s@%s?endpoint=%s%s", s3Key, secret, place, endpoint, settings), func(string) string { return "" })
		harness.Check(t, err)
		return to
	}

	t.Run("files", func(t *testing.T) {
		ctx, to := t.Context(), open(t, s3Secret, "backups/a b+c", "")
		want := []target.File{{Name: "empty"}, {Name: "large", Size: severalParts}, {Name: "medium", Size: 5 << 20}, {Name: "small", Size: 100}}
		for _, f := range want {
			roundTrip(t, to, f.Name, int(f.Size))
		}
		if files, err := to.List(ctx); err != nil || !slices.Equal(files, want) {
			t.Errorf("listed %v, %v", files, err)
		}
		harness.Check(t, errors.Join(to.Delete(ctx, "small"), to.Delete(ctx, "small"), to.RemoveUnfinished(ctx, func(string) bool { return true })))
		if _, err := to.Open(ctx, "small"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a deleted file opens with %v", err)
		}
	})

	t.Run("a failed upload leaves no parts", func(t *testing.T) {
		unfinished := func() int {
			list, err := admin.ListMultipartUploads(t.Context(), "backups", "failed/", "", "", "", 0)
			harness.Check(t, err)
			return len(list.Uploads)
		}
		during := 0
		err := open(t, s3Secret, "backups/failed", "").Put(t.Context(), "a", func(w io.Writer) error {
			_, err := w.Write(make([]byte, severalParts))
			during = unfinished()
			return errors.Join(err, io.ErrShortWrite)
		})
		if after := unfinished(); !errors.Is(err, io.ErrShortWrite) || during != 1 || after != 0 {
			t.Errorf("got %v, with %d unfinished uploads during it and %d after", err, during, after)
		}
	})

	t.Run("refusals", func(t *testing.T) {
		for reason, to := range map[string]target.Target{
			"NoSuchBucket":          open(t, s3Secret, "missing", "&region=us-east-1"),
			"SignatureDoesNotMatch": open(t, "wrong", "backups", "&region=us-east-1"),
		} {
			_, listErr := to.List(t.Context())
			_, openErr := to.Open(t.Context(), "a")
			for _, err := range []error{listErr, openErr} {
				if err == nil || !strings.Contains(err.Error(), reason) || errors.Is(err, fs.ErrNotExist) {
					t.Errorf("got %v, want %s", err, reason)
				}
			}
		}
	})

	t.Run("server-side encryption", func(t *testing.T) {
		for name, size := range map[string]int{"small": 100 << 10, "large": severalParts} {
			roundTrip(t, open(t, s3Secret, "backups/sse", "&sse=AES256"), name, size)
			info, err := admin.StatObject(t.Context(), "backups", "sse/"+name, minio.StatObjectOptions{})
			if got := info.Metadata.Get("X-Amz-Server-Side-Encryption"); err != nil || got != "AES256" {
				t.Errorf("%s is encrypted with %q, %v", name, got, err)
			}
		}
	})

	t.Run("Object Lock", func(t *testing.T) {
		ctx, to := t.Context(), open(t, s3Secret, "locked", "")
		harness.Check(t, admin.MakeBucket(ctx, "locked", minio.MakeBucketOptions{ObjectLocking: true}))
		harness.Check(t, admin.SetObjectLockConfig(ctx, "locked", new(minio.Governance), new(uint(1)), new(minio.Days)))
		for name, size := range map[string]int{"small": 100, "large": severalParts} {
			roundTrip(t, to, name, size)
			harness.Check(t, to.Delete(ctx, name))
			if _, err := to.Open(ctx, name); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a deleted file opens with %v", err)
			}
		}
		kept := int64(0)
		for version := range admin.ListObjectsIter(ctx, "locked", minio.ListObjectsOptions{WithVersions: true}) {
			harness.Check(t, version.Err)
			kept += version.Size
		}
		if files, err := to.List(ctx); err != nil || len(files) > 0 || kept != severalParts+100 {
			t.Errorf("listed %v, %v, and the versions hold %d bytes", files, err, kept)
		}
	})

	t.Run("the page's commands, and a profile", func(t *testing.T) {
		c := newCluster(t, harness.Quoin.Path(t), harness.Options{})
		c.Start()
		must(t)(c.Client().Put(harness.Context(t), "k", "v"))
		doc := readDoc(t, "object-storage.md", c.Members[0], "https://s3.example.com", endpoint)
		doc.env = append(doc.env, "AWS_ACCESS_KEY_ID="+s3Key, "AWS_SECRET_ACCESS_KEY="+s3Secret)
		doc.section("Back up to a bucket")
		doc.run("quoin backup save")
		if list := doc.run("quoin backup list"); !strings.Contains(list, "saved") {
			t.Errorf("the list:\n%s", list)
		}
		doc.finish()

		config := filepath.Join(t.TempDir(), "config")
		harness.Check(t, os.WriteFile(config, fmt.Appendf(nil,
			"[profile ops]\nendpoint_url = %s\naws_access_key_id = %s\naws_secret_access_key = %s\n", endpoint, s3Key, s3Secret), 0o600))
		to, err := target.Open("s3://backups/prod?profile=ops&config-file="+config, func(string) string { return "" })
		harness.Check(t, err)
		if files, err := to.List(t.Context()); err != nil || len(files) != 1 || !strings.HasSuffix(files[0].Name, ".saved") {
			t.Errorf("the profile lists %v, %v", files, err)
		}
	})
}
