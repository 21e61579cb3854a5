//! Publishes a job's files and removes those that they replace.

use std::collections::BTreeSet;

use fulmen_common::Result;

use super::journal::{self, Journal};
use super::{Job, Manifest};
use crate::store::{Staged, ancestors, is_local, join, local, relative};

const SUCCESS: &str = "_SUCCESS";

/// `replaced` are the directories whose files go.
pub(super) fn commit(job: &Job, manifests: &[Manifest], replaced: &BTreeSet<String>) -> Result<()> {
    let (store, root) = (&job.store, job.target.root.as_str());
    journal::recover(root, store)?;
    let files: Vec<&Staged> = manifests.iter().map(|manifest| &manifest.file).collect();
    let added: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
    let mut removed = files_in(job, replaced)?;
    // A plain file is where the directory is to be.
    if replaced.contains(root) && store.file(root)?.is_some() {
        if is_local(root) { store.remove(&[root.to_owned()])? } else { removed.push(root.to_owned()) }
    }

    if added.len() + removed.len() <= 1 {
        store.publish(&files)?;
        store.remove(&removed)?;
    } else {
        let path = join(root, &format!("{}/{}.json", journal::DIRECTORY, job.target.job));
        let mut journal = Journal::new(root, &added, &removed);
        journal.save(&path, store)?;
        let decided = store.publish(&files).and_then(|()| {
            journal.committed = true;
            if removed.is_empty() { Ok(()) } else { journal.save(&path, store) }
        });
        if decided.is_err() {
            // A request that failed may have had its effect. If undoing fails too, the journal keeps readers right.
            journal.committed = false;
            let undone = journal.save(&path, store).and_then(|()| store.remove(&added));
            let _ = undone.and_then(|()| journal::remove(&path, store));
            return decided;
        }
        store.remove(&removed)?;
        journal::remove(&path, store)?;
    }

    replaced.iter().filter(|directory| is_local(directory)).for_each(|directory| local::prune(directory));
    match job.options.hadoop("mapreduce.fileoutputcommitter.marksuccessfuljobs") {
        Some(marks) if marks.eq_ignore_ascii_case("false") => store.create_directory(root),
        _ => store.put(&join(root, SUCCESS), Vec::new()),
    }
}

/// All that the directories hold, but for this job's own files.
fn files_in(job: &Job, directories: &BTreeSet<String>) -> Result<Vec<String>> {
    let (root, staging) = (&job.target.root, &job.target.staging);
    // One flat listing of an object store costs less than one for each of many partitions.
    let lists_root = !is_local(root) && directories.len() > 1;
    let listed: BTreeSet<_> =
        directories.iter().map(|path| if lists_root && relative(path, root).is_some() { root } else { path }).collect();
    let mut files = BTreeSet::new();
    for directory in listed {
        files.extend(job.store.list(directory)?.into_iter().map(|file| file.path.to_string()));
    }
    files.retain(|path| {
        ancestors(path).any(|path| directories.contains(path)) && !ancestors(path).any(|path| path == staging)
    });
    Ok(files.into_iter().collect())
}
