//! The kinds of sample product. A larger catalogue repeats them as numbered models.

use flashmart_domain::{NewProduct, ValidationError};

/// A picture's URL is this, followed by `keyboard.svg` or `keyboard-2.svg`.
pub const PICTURE_PATH: &str = "/images/samples/";
const STOCK: u64 = 10_000;

const ELECTRONICS: &str = "Electronics 数码";
const FOOD: &str = "Food 食品";
const HOME: &str = "Home 家居";
const OUTDOORS: &str = "Outdoors 户外";
const STATIONERY: &str = "Stationery 文具";

pub struct SampleKind {
    pub slug: &'static str,
    name: &'static str,
    /// In English and in Chinese.
    descriptions: [&'static str; 2],
    category: &'static str,
    price_cents: u64,
    /// The colour of the first model, in degrees.
    pub hue: u32,
    /// SVG elements on a 400 by 400 canvas, in the colours `MAIN`, `DARK` and `LIGHT`.
    pub shapes: &'static str,
}

/// The sample product at `index` in a catalogue of any size.
pub fn build_sample_product(index: usize) -> Result<NewProduct, ValidationError> {
    let SampleKind { slug, name, descriptions, category, price_cents, .. } =
        SAMPLE_KINDS[index % SAMPLE_KINDS.len()];
    let model = index / SAMPLE_KINDS.len() + 1;
    let (name, slug) = match model {
        1 => (name.to_owned(), slug.to_owned()),
        _ => (format!("{name} M{model}"), format!("{slug}-{model}")),
    };
    Ok(NewProduct {
        name,
        description: descriptions.join(" "),
        price_cents: (price_cents + (model as u64 - 1) % 20 * 100).try_into()?,
        stock: STOCK,
        category: Some(category.into()),
        image_url: Some(format!("{PICTURE_PATH}{slug}.svg")),
    })
}

pub const SAMPLE_KINDS: [SampleKind; 12] = [
    SampleKind {
        slug: "headphones",
        name: "Noise-cancelling headphones 降噪耳机",
        descriptions: [
            "Over-ear, with 40 hours of battery and a folding case.",
            "包耳式，续航 40 小时，附折叠收纳盒。",
        ],
        category: ELECTRONICS,
        price_cents: 19_900,
        hue: 222,
        shapes: r#"
            <path d="M112 215v-25a88 88 0 0 1 176 0v25" fill="none" stroke="DARK" stroke-width="18"/>
            <rect x="92" y="200" width="44" height="92" rx="22" fill="MAIN"/>
            <rect x="264" y="200" width="44" height="92" rx="22" fill="MAIN"/>
            <rect x="124" y="190" width="30" height="112" rx="15" fill="DARK"/>
            <rect x="246" y="190" width="30" height="112" rx="15" fill="DARK"/>"#,
    },
    SampleKind {
        slug: "keyboard",
        name: "Mechanical keyboard 机械键盘",
        descriptions: [
            "Hot-swappable switches in a 75% layout, wired or wireless.",
            "75% 配列，支持热插拔，有线无线双模。",
        ],
        category: ELECTRONICS,
        price_cents: 8_900,
        hue: 268,
        shapes: r#"
            <path d="M200 160c0-50 50-20 50-66" fill="none" stroke="DARK" stroke-width="6"/>
            <rect x="66" y="156" width="268" height="136" rx="16" fill="DARK"/>
            <path d="M83 182h234M83 210h234M83 238h234" stroke="white" stroke-width="21" stroke-dasharray="24 6" stroke-linecap="butt"/>
            <path d="M83 182h24M263 238h54M83 266h54M143 266h114M263 266h54" stroke="MAIN" stroke-width="21" stroke-linecap="butt"/>"#,
    },
    SampleKind {
        slug: "tea",
        name: "Longjing green tea 龙井茶",
        descriptions: [
            "250 g of pan-fired spring leaves in a sealed tin.",
            "春茶炒制，250 克密封罐装。",
        ],
        category: FOOD,
        price_cents: 2_450,
        hue: 130,
        shapes: r#"
            <rect x="132" y="126" width="136" height="180" rx="14" fill="MAIN"/>
            <rect x="124" y="96" width="152" height="44" rx="10" fill="DARK"/>
            <circle cx="200" cy="220" r="50" fill="white"/>
            <path d="M176 244c-10-40 16-54 50-52 4 36-14 58-50 52z" fill="MAIN"/>
            <path d="M172 249l36-38" stroke="DARK" stroke-width="4"/>"#,
    },
    SampleKind {
        slug: "kettle",
        name: "Pour-over kettle 手冲壶",
        descriptions: [
            "A gooseneck spout, and a dial that holds the temperature.",
            "鹅颈细嘴，旋钮控温，可恒温保温。",
        ],
        category: HOME,
        price_cents: 5_900,
        hue: 18,
        shapes: r#"
            <path d="M150 258c-60 0-20-104-72-108M250 166h44l22 76" fill="none" stroke="DARK" stroke-width="12"/>
            <path d="M164 150h84l26 128H138z" fill="MAIN"/>
            <rect x="160" y="138" width="92" height="14" rx="6" fill="DARK"/>
            <circle cx="206" cy="126" r="13" fill="DARK"/>
            <rect x="120" y="282" width="172" height="24" rx="8" fill="DARK"/>
            <circle cx="268" cy="294" r="6" fill="white"/>"#,
    },
    SampleKind {
        slug: "monitor",
        name: "27-inch 4K monitor 显示器",
        descriptions: [
            "An IPS panel that charges a laptop over one USB-C cable.",
            "IPS 面板，一根 USB-C 线即可为笔记本供电。",
        ],
        category: ELECTRONICS,
        price_cents: 32_900,
        hue: 198,
        shapes: r#"
            <path d="M200 260v38M156 300h88" stroke="DARK" stroke-width="14"/>
            <rect x="72" y="104" width="256" height="160" rx="12" fill="DARK"/>
            <rect x="82" y="114" width="236" height="136" rx="4" fill="LIGHT"/>
            <path d="M82 250l72-92 52 60 36-36 76 68z" fill="MAIN"/>
            <circle cx="274" cy="148" r="16" fill="white"/>"#,
    },
    SampleKind {
        slug: "shoes",
        name: "Trail running shoes 越野跑鞋",
        descriptions: [
            "Deep lugs, a rock plate and a mesh that dries quickly.",
            "深齿大底，内置防刺板，网面速干。",
        ],
        category: OUTDOORS,
        price_cents: 11_500,
        hue: 352,
        shapes: r#"
            <path d="M80 262l8-116c24 28 58 26 76-8 34 50 78 72 128 84 24 6 34 20 34 40z" fill="MAIN"/>
            <path d="M182 168l-14 18M204 187l-14 18M228 202l-12 18" stroke="white" stroke-width="7"/>
            <rect x="72" y="254" width="260" height="28" rx="14" fill="white"/>
            <path d="M88 288h232" stroke="DARK" stroke-width="14" stroke-dasharray="22 8" stroke-linecap="butt"/>"#,
    },
    SampleKind {
        slug: "wok",
        name: "Cast-iron wok 铸铁炒锅",
        descriptions: [
            "32 cm and seasoned, with a flat base for any hob.",
            "32 厘米，已开锅，平底适用各种炉灶。",
        ],
        category: HOME,
        price_cents: 4_800,
        hue: 36,
        shapes: r#"
            <path d="M132 180c-22-28 20-36 0-66M178 174c-22-28 20-36 0-66M224 180c-22-28 20-36 0-66" fill="none" stroke="white" stroke-width="9"/>
            <path d="M278 226l62-30" stroke="MAIN" stroke-width="18"/>
            <path d="M70 218c8 54 48 84 108 84s100-30 108-84z" fill="DARK"/>
            <ellipse cx="178" cy="218" rx="104" ry="16" fill="MAIN" stroke="DARK" stroke-width="8"/>"#,
    },
    SampleKind {
        slug: "reader",
        name: "E-book reader 电子阅读器",
        descriptions: [
            "A 7-inch paper-like screen with a warm light. Waterproof.",
            "7 英寸墨水屏，暖色阅读灯，机身防水。",
        ],
        category: ELECTRONICS,
        price_cents: 13_900,
        hue: 172,
        shapes: r#"
            <rect x="120" y="86" width="160" height="220" rx="16" fill="DARK"/>
            <rect x="134" y="100" width="132" height="174" rx="4" fill="white"/>
            <path d="M152 126h56" stroke="MAIN" stroke-width="11"/>
            <path d="M150 156h100M150 176h100M150 196h76M150 226h100M150 246h56" stroke="LIGHT" stroke-width="7"/>
            <path d="M186 290h28" stroke="MAIN" stroke-width="6"/>"#,
    },
    SampleKind {
        slug: "backpack",
        name: "Commuter backpack 通勤双肩包",
        descriptions: [
            "22 litres of recycled nylon, with a padded laptop sleeve.",
            "22 升再生尼龙，带加厚电脑夹层。",
        ],
        category: OUTDOORS,
        price_cents: 6_500,
        hue: 48,
        shapes: r#"
            <path d="M176 116c0-36 48-36 48 0" fill="none" stroke="DARK" stroke-width="10"/>
            <rect x="106" y="214" width="188" height="78" rx="16" fill="DARK"/>
            <path d="M124 172c0-86 152-86 152 0v114q0 20-20 20H144q-20 0-20-20z" fill="MAIN"/>
            <rect x="148" y="216" width="104" height="70" rx="12" fill="DARK"/>
            <path d="M162 238h76M224 238v16" stroke="white" stroke-width="5"/>
            <path d="M200 146l18 18-18 18-18-18z" fill="white"/>"#,
    },
    SampleKind {
        slug: "vacuum",
        name: "Robot vacuum 扫地机器人",
        descriptions: [
            "Maps each room, mops, and empties itself.",
            "自动建图，扫拖一体，自动集尘。",
        ],
        category: HOME,
        price_cents: 39_900,
        hue: 244,
        shapes: r#"
            <path d="M112 276l-36 10M112 276l-18 26M288 276l36 10M288 276l18 26" stroke="MAIN" stroke-width="5"/>
            <path d="M80 212v32a120 58 0 0 0 240 0v-32z" fill="DARK"/>
            <ellipse cx="200" cy="212" rx="120" ry="58" fill="white"/>
            <path d="M166 184v14a34 16 0 0 0 68 0v-14z" fill="DARK"/>
            <ellipse cx="200" cy="184" rx="34" ry="16" fill="MAIN"/>
            <path d="M186 244h28M170 124q30-22 60 0M183 142q17-12 34 0" fill="none" stroke="MAIN" stroke-width="7"/>"#,
    },
    SampleKind {
        slug: "pen",
        name: "Fountain pen 钢笔",
        descriptions: ["A fine steel nib and a piston filler.", "细字钢尖，活塞上墨。"],
        category: STATIONERY,
        price_cents: 3_200,
        hue: 312,
        shapes: r#"
            <g transform="rotate(42 200 200)">
            <rect x="180" y="62" width="40" height="176" rx="18" fill="MAIN"/>
            <path d="M180 220h40l-5 50h-30z" fill="DARK"/>
            <path d="M186 270h28l7 26-21 46-21-46z" fill="white" stroke="DARK" stroke-width="3"/>
            <path d="M200 338v-42" stroke="DARK" stroke-width="3"/>
            <path d="M200 84v64M183 214h34" stroke="white" stroke-width="7"/>
            </g>"#,
    },
    SampleKind {
        slug: "power-bank",
        name: "Power bank 充电宝",
        descriptions: [
            "20,000 mAh and 65 W, enough for a laptop.",
            "20000 毫安时，65 瓦快充，可为笔记本充电。",
        ],
        category: ELECTRONICS,
        price_cents: 4_500,
        hue: 92,
        shapes: r#"
            <path d="M200 118c0-56 104-50 104 20v70" fill="none" stroke="DARK" stroke-width="7"/>
            <rect x="294" y="204" width="20" height="34" rx="5" fill="DARK"/>
            <rect x="132" y="112" width="136" height="194" rx="24" fill="MAIN"/>
            <path d="M210 146l-40 62h26l-6 44 40-64h-26z" fill="white"/>
            <path d="M170 280h62" stroke="DARK" stroke-width="10" stroke-dasharray="0 20"/>"#,
    },
];
