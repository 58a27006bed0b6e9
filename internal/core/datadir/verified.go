package datadir

import "strconv"

// verifiedName is the file that names the last generation which the other members have verified.
const verifiedName = "confirmed"

// Unverified returns the generation of the state in use, if a snapshot or a repair brought it and MarkVerified has
// not been told of it. Otherwise it returns zero.
func (d *Dir) Unverified() (generation uint64) {
	if generation = d.state().generation; generation == firstGeneration || generation == d.verified.Load() {
		return 0
	}
	return generation
}

// MarkVerified records that a generation has been found equal to the other members' states.
func (d *Dir) MarkVerified(generation uint64) error {
	d.verified.Store(generation)
	return d.SaveAside(verifiedName, strconv.AppendUint(nil, generation, 10))
}

// loadVerified passes over a record that cannot be read: the state is then verified again.
func (d *Dir) loadVerified() {
	data, _ := d.LoadAside(verifiedName)
	generation, _ := strconv.ParseUint(string(data), 10, 64)
	d.verified.Store(generation)
}
