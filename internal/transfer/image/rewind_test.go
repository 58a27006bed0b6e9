package image_test

import (
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func put(revision int64, key string, lease int64) image.Record {
	return image.Record{Revision: revision, KV: &mvccpb.KeyValue{Key: []byte(key), Lease: lease}}
}

func user(name string, roles ...string) *authpb.User {
	return &authpb.User{Name: []byte(name), Roles: roles}
}

func wantError(t *testing.T, source image.Source, text string) {
	t.Helper()
	if _, err := imagetest.Load(source); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func load(t *testing.T, source image.Source) imagetest.Image {
	t.Helper()
	got, err := imagetest.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestNoLeaseIsMadeUp(t *testing.T) {
	records := []image.Record{put(2, "a", 1), put(3, "b", 2), put(4, "b", 0), put(5, "c", 3), put(6, "d", 4)}
	source := imagetest.Image{Records: records, Summary: image.Summary{Revision: 6, Compacted: 3, Leases: []image.Lease{{ID: 3, TTL: 5}}}}
	wantError(t, image.Until(source, image.Cut{Revision: 5}), "leases of some keys")
	wantError(t, image.Until(source, image.Cut{Revision: 2}), "starts at revision 3")
	wantError(t, image.Until(source, image.Cut{Revision: 7}), "ends at revision 6")

	var notes []string
	got := load(t, image.Until(source, image.Cut{Revision: 5, Approximate: true, Note: func(text string) { notes = append(notes, text) }}))
	if last := got.Records[len(got.Records)-1]; got.Revision != 6 || !last.Deleted || string(last.KV.Key) != "a" || len(got.Leases) != 1 || len(notes) != 2 {
		t.Errorf("got %+v, with the notes %q", got, notes)
	}

	source.Past = &image.Past{Leases: []state.LeaseUndo{
		{Point: state.Point{Index: 9, Revision: 4}, ID: 3, TTL: 5}, {Point: state.Point{Index: 11, Revision: 5}, ID: 1, TTL: 700, Ended: true},
	}}
	for revision, want := range map[int64][]image.Lease{4: {{ID: 1, TTL: 700}}, 5: {{ID: 1, TTL: 700}, {ID: 3, TTL: 5}}} {
		if got := load(t, image.Until(source, image.Cut{Revision: revision})); !slices.Equal(got.Leases, want) {
			t.Errorf("revision %d has the leases %v, want %v", revision, got.Leases, want)
		}
	}
}

func TestAuthIsNeverMoreOpen(t *testing.T) {
	root := user("root", "root")
	turnedOff := image.Auth{Revision: 9, Users: []*authpb.User{user("ann", "root"), root}}
	source := imagetest.Image{Records: []image.Record{put(2, "a", 0), put(3, "b", 0)}, Summary: image.Summary{Revision: 3, Compacted: -1, Auth: turnedOff}}
	wantError(t, image.Until(source, image.Cut{Revision: 2}), "--to-revision=3 is exact")
	if got := load(t, image.Until(source, image.Cut{Revision: 2, Approximate: true})).Auth; !got.Enabled || len(got.Users) != 1 {
		t.Errorf("with nothing known of the point, got %+v", got)
	}

	reader := func(keys ...string) []*authpb.Role {
		role := &authpb.Role{Name: []byte("reader")}
		for _, key := range keys {
			role.KeyPermission = append(role.KeyPermission, &authpb.Permission{Key: []byte(key)})
		}
		return []*authpb.Role{role}
	}
	rewind := image.NewRewind(image.Cut{Revision: 2, Approximate: true}, nil)
	rewind.Pass(image.Summary{Revision: 1, Auth: image.Auth{Revision: 5, Users: []*authpb.User{user("ann", "reader"), user("gone"), root}, Roles: reader("a", "b")}})
	rewind.Add(image.Summary{Revision: 3, Auth: image.Auth{Revision: 9, Users: []*authpb.User{user("ann", "reader", "root"), user("new"), root}, Roles: reader("b", "c")}})
	got, err := rewind.Finish()
	if err != nil {
		t.Fatal(err)
	}
	want := image.Auth{Enabled: true, Revision: 9, Users: []*authpb.User{user("ann", "reader"), root}, Roles: reader("b")}
	imagetest.Equal(t, imagetest.Image{Summary: image.Summary{Revision: 2, Auth: want}}, imagetest.Image{Summary: got})
}

func TestARevisionDuringWhichAuthCameOnHasItOn(t *testing.T) {
	off := image.Auth{Revision: 3, Users: []*authpb.User{user("root", "root")}}
	on := off
	on.Enabled = true
	source := imagetest.Image{Records: []image.Record{put(2, "a", 0), put(3, "b", 0), put(4, "c", 0)}, Summary: image.Summary{
		Revision: 4, Compacted: -1, Auth: image.Auth{Revision: 4, Users: off.Users},
		Past: &image.Past{Auth: []image.AuthUndo{{Point: state.Point{Index: 7, Revision: 2}, Before: off}, {Point: state.Point{Index: 9, Revision: 3}, Before: on}}},
	}}
	for _, c := range []struct {
		cut  image.Cut
		want bool
	}{
		{image.Cut{Revision: 1}, false}, {image.Cut{Revision: 2}, true}, {image.Cut{Revision: 2, Index: 6}, false},
		{image.Cut{Revision: 3}, true}, {image.Cut{Revision: 3, Index: 9}, false}, {image.Cut{Revision: 4}, false},
	} {
		if got := load(t, image.Until(source, c.cut)).Auth.Enabled; got != c.want {
			t.Errorf("%+v: auth is on: %t", c.cut, got)
		}
	}
}
