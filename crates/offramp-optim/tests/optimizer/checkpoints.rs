use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs};

use offramp_optim::{AdamW, DType, ErrorKind, Optimizer, Parameter, Rule, Sgd, bf16};
use offramp_sched::Runtime;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};
use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::model::{Array, FOLDER, KIB, Model, faulty, on_disk, resident};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoint-v1.safetensors");

fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir_in(FOLDER).unwrap();
    let path = folder.path().join("checkpoint.safetensors");
    (folder, path)
}

/// A small budget, with `intercept` called before each read or write of its spill file.
fn intercepted(intercept: impl Fn(u64) -> io::Result<u64> + Send + Sync + 'static) -> Runtime {
    let spill =
        DiskStore::spill(FOLDER, 1 << 30, IoMode::default()).unwrap().intercepting(intercept);
    let engine = DiskEngine::new(&spill).unwrap();
    Runtime::builder(HostStore::new(64 * KIB).unwrap()).tier(spill, engine).build()
}

type Groups = Vec<(Rule, Vec<Parameter>)>;

fn small_groups() -> Groups {
    let nesterov = Sgd { momentum: 0.9, nesterov: true, ..Sgd::default() };
    let (odd, plain) =
        (Parameter::new("\"é\"\n", [3], DType::BF16), Parameter::new("w", [2, 2], DType::F32));
    let bias = Parameter::new("b", [], DType::F32);
    vec![(AdamW::default().into(), vec![odd, plain]), (nesterov.into(), vec![bias])]
}

fn small() -> (Optimizer, [Array; 3]) {
    let arrays = [Array::BF16(vec![bf16::ONE; 3]), Array::F32(vec![2.0; 4]), Array::F32(vec![3.0])];
    (Optimizer::builder(&resident()).build(small_groups()).unwrap(), arrays)
}

#[test]
fn resuming_changes_no_bit() {
    let (_folder, path) = scratch();
    for seed in 0..4 {
        let mut model = Model::new(Optimizer::builder(&faulty(64 * KIB, seed).0), seed);
        model.optimizer.set_learning_rate(0, 0.1 + 0.2).unwrap();
        (0..seed).for_each(|step| _ = model.step(step));
        (0..seed % 2).for_each(|_| model.accumulate(9));
        model.optimizer.save(&path, &model.arrays).unwrap();

        let mut resumed = Model::new(Optimizer::builder(&on_disk(300 * KIB)), seed);
        resumed.step(7);
        resumed.accumulate(8);
        resumed.optimizer.restore(&path, &mut resumed.arrays).unwrap();
        assert!(resumed.arrays == model.arrays && resumed.optimizer.steps() == seed);
        assert_eq!(resumed.step(5), model.step(5));
        assert!(resumed.bits() == model.bits());
    }
}

#[test]
fn the_format_is_the_golden_one_and_is_safetensors() {
    let (_folder, path) = scratch();
    let (mut optimizer, mut arrays) = small();
    let gradients = [Some(&[0.5f32, -1.0, 2.0][..]), Some(&[1.0, 2.0, 3.0, 4.0]), Some(&[1.0])];
    optimizer.step(&mut arrays, gradients).unwrap();
    optimizer.accumulate([None, gradients[1], None]).unwrap();
    optimizer.save(&path, &arrays).unwrap();
    let saved = fs::read(&path).unwrap();
    assert!(saved == fs::read(GOLDEN).unwrap());

    let file = SafeTensors::deserialize(&saved).unwrap();
    let mean = file.tensor("offramp.exp_avg.w").unwrap();
    assert_eq!((mean.shape(), &mean.data()[..4]), (&[2, 2][..], &0.1f32.to_le_bytes()[..]));

    // Parameters are found by name.
    let (mut groups, mut reordered) = (small_groups(), small().1);
    groups[0].1.reverse();
    reordered.swap(0, 1);
    let mut optimizer = Optimizer::builder(&resident()).build(groups).unwrap();
    optimizer.restore(GOLDEN, &mut reordered).unwrap();
    assert_eq!((&reordered[0], &reordered[1]), (&arrays[1], &arrays[0]));
}

#[test]
fn any_damage_is_found_before_anything_changes() {
    let (_folder, path) = scratch();
    let ((mut optimizer, mut arrays), whole) = (small(), fs::read(GOLDEN).unwrap());
    let flipped = (0..whole.len()).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    let truncated = (0..whole.len()).step_by(7).map(|len| whole[..len].to_vec());
    for bytes in flipped.chain(truncated).chain([[&whole[..], b"\n"].concat()]) {
        fs::write(&path, bytes).unwrap();
        let error = optimizer.restore(&path, &mut arrays).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
        fs::remove_file(&path).unwrap();
    }
    assert!(arrays == small().1 && optimizer.steps() == 0);
    optimizer.step(&mut arrays, &small().1).unwrap();
}

#[test]
fn another_file_or_another_optimizer_is_told_what_differs() {
    let (folder, path) = scratch();
    let refusal = |path: &Path, change: &dyn Fn(&mut Groups)| {
        let (mut groups, mut arrays) = (small_groups(), small().1);
        change(&mut groups);
        let count = groups.iter().map(|(_, parameters)| parameters.len()).sum();
        let mut optimizer = Optimizer::builder(&resident()).build(groups).unwrap();
        optimizer.restore(path, &mut arrays[..count]).unwrap_err().to_string()
    };
    let says = |message: String, words| assert!(message.contains(words), "{message}");
    let (golden, w) =
        (Path::new(GOLDEN), |name, shape: &[_]| Parameter::new(name, shape, DType::F32));
    says(refusal(golden, &|groups| groups[0].1[1] = w("w", &[4])), "F32 [2, 2] there");
    says(refusal(golden, &|groups| groups[0].1[1] = w("v", &[4])), "no tensor \"v\"");
    says(refusal(golden, &|groups| groups[1].1.clear()), "has the parameter \"b\"");
    says(refusal(golden, &|groups| groups[1].0 = AdamW::default().into()), "momentum_buffer");
    says(refusal(golden, &|groups| _ = groups.pop()), "2 groups");
    says(refusal(folder.path(), &|_| ()), "not a regular file");
    says(
        refusal(&golden.with_file_name("torch_reference.safetensors"), &|_| ()),
        "not an optimizer's",
    );

    let mut newer = fs::read(GOLDEN).unwrap();
    let version = newer.windows(13).position(|text| text == b"\"version\":\"1\"").unwrap();
    newer[version + 11] = b'2';
    fs::write(&path, newer).unwrap();
    says(refusal(&path, &|_| ()), "version \"2\"");
}

#[test]
fn a_private_checkpoint_stays_private() {
    let ((_folder, path), (optimizer, arrays)) = (scratch(), small());
    optimizer.save(&path, &arrays).unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    optimizer.save(&path, &arrays).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn two_saves_to_one_path_do_not_mix() {
    let ((_folder, path), (optimizer, arrays)) = (scratch(), small());
    let other = fs::File::create(path.with_added_extension("partial")).unwrap();
    other.lock().unwrap();
    assert!(optimizer.save(&path, &arrays).unwrap_err().to_string().contains("another save"));
    other.unlock().unwrap();
    optimizer.save(&path, &arrays).unwrap();
}

/// The child meets a limit on its files' size, or dies at the first transfer in the middle of a save.
#[test]
fn a_save_that_is_killed_or_finds_no_room_leaves_the_previous_checkpoint() {
    const NAME: &str = "a_save_that_is_killed_or_finds_no_room";
    if let Some(path) = env::var_os("OFFRAMP_TEST_SAVE_TO").map(PathBuf::from) {
        let partial = path.with_added_extension("partial");
        let die = move |bytes| match partial.metadata().is_ok_and(|file| file.len() > 0) {
            true => std::process::abort(),
            false => Ok(bytes),
        };
        let runtime = if env::var_os("DIES").is_some() { intercepted(die) } else { resident() };
        let mut model = Model::new(Optimizer::builder(&runtime), 0);
        model.step(0);
        assert_eq!(model.optimizer.save(path, &model.arrays).unwrap_err().kind(), ErrorKind::Io);
        model.step(1);
        return;
    }
    let model = Model::new(Optimizer::builder(&resident()), 0);
    let (folder, path) = scratch();
    model.optimizer.save(&path, &model.arrays).unwrap();
    let previous = fs::read(&path).unwrap();
    for (prelude, is_killed) in [("ulimit -f 500", false), ("ulimit -c 0; export DIES=1", true)] {
        let mut child = Command::new("sh");
        child.arg("-c").arg(format!("{prelude}; exec \"$0\" {NAME}"));
        let child = child.arg(env::current_exe().unwrap()).env("OFFRAMP_TEST_SAVE_TO", &path);
        let status = child.output().unwrap().status;
        assert_eq!((status.signal().is_some(), status.success()), (is_killed, !is_killed));
        assert!(fs::read(&path).unwrap() == previous);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1 + usize::from(is_killed));
    }
    model.optimizer.save(&path, &model.arrays).unwrap();
    assert!(fs::read(&path).unwrap() == previous && fs::read_dir(&folder).unwrap().count() == 1);
}

#[test]
fn a_file_that_changes_between_its_two_readings_is_not_taken_for_restored() {
    let ((_folder, path), (_other_folder, other)) = (scratch(), scratch());
    let is_armed = Arc::new(AtomicBool::new(false));
    let (trigger, from, to) = (is_armed.clone(), other.clone(), path.clone());
    // State is spilled only in the second reading.
    let runtime = intercepted(move |bytes| {
        if trigger.swap(false, SeqCst) {
            File::options().write(true).open(&to)?.write_all(&fs::read(&from)?)?;
        }
        Ok(bytes)
    });
    let mut model = Model::new(Optimizer::builder(&runtime), 0);
    let mut saved = Model::new(Optimizer::builder(&resident()), 0);
    for file in [&path, &other] {
        saved.step(1);
        saved.optimizer.save(file, &saved.arrays).unwrap();
    }
    is_armed.store(true, SeqCst);
    let error = model.optimizer.restore(&path, &mut model.arrays).unwrap_err();
    assert!(error.to_string().contains("checkpoint.safetensors: it changed"), "{error}");
    assert_eq!(model.try_step(0).unwrap_err().kind(), ErrorKind::NeedsRestore);
    model.optimizer.restore(&path, &mut model.arrays).unwrap();
    assert!(model.bits() == saved.bits());
}
